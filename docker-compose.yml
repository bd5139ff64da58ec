# A cluster on one machine. The four secrets come from .env: see docs/cluster.md.
name: newsstand

x-newsstand: &newsstand
  build: .
  restart: unless-stopped
  environment:
    NEWSSTAND_ADMIN_KEY: ${NEWSSTAND_ADMIN_KEY:?set it in .env}
    NEWSSTAND_STORE_URL: http://elasticsearch:9200
    NEWSSTAND_STORE_USER: elastic
    NEWSSTAND_STORE_PASSWORD: ${ELASTIC_PASSWORD:?set it in .env}
    NEWSSTAND_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    NEWSSTAND_MODELS_URL: /models
  volumes:
    - home:/data
    - models:/models
  depends_on:
    elasticsearch: { condition: service_healthy }
    redis: { condition: service_healthy }

x-health-timing: &health-timing
  interval: 15s
  timeout: 10s
  retries: 5
  start_period: 5m

x-worker-health: &worker-health
  <<: *health-timing
  test: celery --broker "$$NEWSSTAND_BROKER_URL" inspect ping --timeout 5 | grep -q "@$$(hostname)"

services:
  elasticsearch:
    image: docker.elastic.co/elasticsearch/elasticsearch:8.19.15
    restart: unless-stopped
    environment:
      discovery.type: single-node
      xpack.security.enabled: "true"
      xpack.security.http.ssl.enabled: "false"
      ELASTIC_PASSWORD: ${ELASTIC_PASSWORD:?set it in .env}
      ES_JAVA_OPTS: -Xms1g -Xmx1g
    ports:
      - 127.0.0.1:9200:9200
    volumes:
      - elasticsearch:/usr/share/elasticsearch/data
    healthcheck:
      <<: *health-timing
      test: curl -fsu "elastic:$$ELASTIC_PASSWORD" "localhost:9200/_cluster/health?wait_for_status=yellow&timeout=5s"

  # Kibana refuses to run as the superuser, and its own user starts without a password.
  kibana-password:
    image: docker.elastic.co/elasticsearch/elasticsearch:8.19.15
    environment:
      ELASTIC_PASSWORD: ${ELASTIC_PASSWORD:?set it in .env}
      KIBANA_PASSWORD: ${KIBANA_PASSWORD:?set it in .env}
    entrypoint:
      - sh
      - -c
      - >-
        curl -fsSu "elastic:$$ELASTIC_PASSWORD" --retry 5 -H "Content-Type: application/json"
        -d "{\"password\": \"$$KIBANA_PASSWORD\"}"
        http://elasticsearch:9200/_security/user/kibana_system/_password
    depends_on:
      elasticsearch: { condition: service_healthy }

  kibana:
    image: docker.elastic.co/kibana/kibana:8.19.15
    restart: unless-stopped
    environment:
      ELASTICSEARCH_HOSTS: http://elasticsearch:9200
      ELASTICSEARCH_USERNAME: kibana_system
      ELASTICSEARCH_PASSWORD: ${KIBANA_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:5601:5601
    depends_on:
      kibana-password: { condition: service_completed_successfully }
    healthcheck:
      <<: *health-timing
      test: curl -fs localhost:5601/api/status

  # It has no volume: the workers' sweep finds whatever a lost queue held.
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *health-timing
      test: redis-cli ping | grep -q PONG

  api:
    <<: *newsstand
    command: [serve, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      <<: *health-timing
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"

  worker:
    <<: *newsstand
    command: [worker, --queues, default]
    healthcheck: *worker-health

  trainer:
    <<: *newsstand
    command: [worker, --queues, training]
    healthcheck: *worker-health

  # Run exactly one. Beat answers no ping, so the check is that it can reach its broker.
  beat:
    <<: *newsstand
    command: [beat]
    healthcheck:
      <<: *health-timing
      test: python -c "import os, redis; redis.from_url(os.environ['NEWSSTAND_BROKER_URL']).ping()"

volumes:
  elasticsearch:
  home:
  models:
