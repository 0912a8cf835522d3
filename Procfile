watcher: python -m workers.watcher
worker: python -m workers.worker control
allocation-worker: python -m workers.worker allocation
beat: python -m beat
allocator: python -m workers.allocator
extensions: python -m workers.extensions
ping: python -m workers.ping
flower: python -m workers.flower
