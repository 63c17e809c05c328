"""Cluster overlapping blobs with a seeded KMeans and print the inertia for several counts."""

import numpy as np
from sklearn.cluster import KMeans

rng = np.random.RandomState(0)
centres = rng.uniform(-4, 4, size=(10, 5))
points = centres[rng.randint(0, 10, size=200)] + 1.5 * rng.standard_normal((200, 5))
for step, clusters in enumerate(range(4, 9), start=1):
    kmeans = KMeans(n_clusters=clusters, n_init=1, random_state=3).fit(points)
    print(f"step {step} inertia: {float(kmeans.inertia_)!r}")
