apiVersion: v2
name: gameyard
description: Fleets of dedicated game servers, with Agones' APIs on a Celery task queue
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
