FROM python:3.11-slim

# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /opt/newsstand

# PyPI's torch brings gigabytes of GPU libraries, so the CPU build goes in first.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
COPY requirements.txt requirements-s3.txt ./
RUN pip install --no-deps --index-url "$TORCH_INDEX_URL" \
        "$(grep -o '^torch==[0-9.]*' requirements.txt)" \
    && pip install --only-binary :all: --requirement requirements-s3.txt

COPY . .
RUN pip install --no-deps . \
    && useradd --create-home --uid 10001 newsstand \
    && install -d -o newsstand -g newsstand /data /models

USER newsstand
WORKDIR /data
ENV NEWSSTAND_HOME=/data
EXPOSE 8000
ENTRYPOINT ["newsstand"]
CMD ["serve", "--host", "0.0.0.0"]
