"""The baseline: Flask, FAISS `IndexFlatIP` top 200 and greedy de-duplication, all in memory."""

import faiss
import numpy as np
from flask import Flask, request


def create_app(path: str) -> Flask:
    """Return an app that serves feeds from the vectors in the .npz file at `path`."""
    faiss.omp_set_num_threads(1)
    arrays = np.load(path)
    article_vectors, user_vectors = arrays["article_vectors"], arrays["user_vectors"]
    titles = arrays["titles"].tolist()
    row_by_user_id = {user_id: row for row, user_id in enumerate(arrays["user_ids"].tolist())}
    unit_vectors = article_vectors / np.linalg.norm(article_vectors, axis=1, keepdims=True).clip(
        min=1e-9
    )
    index = faiss.IndexFlatIP(article_vectors.shape[1])
    index.add(article_vectors)
    app = Flask(__name__)

    @app.get("/v1/feed")
    def get_feed() -> dict[str, object]:
        (scores,), (rows,) = index.search(
            user_vectors[row_by_user_id[request.args["user_id"]], None], 200
        )
        selected_vectors, items = np.empty((20, unit_vectors.shape[1]), np.float32), []
        for score, row in zip(scores.tolist(), rows.tolist(), strict=True):
            if not items or (selected_vectors[: len(items)] @ unit_vectors[row]).max() < 0.9:
                selected_vectors[len(items)] = unit_vectors[row]
                items.append({"id": str(row), "title": titles[row], "score": score})
                if len(items) == 20:
                    break
        return {"items": items}

    return app
