# The image of fleet.yaml.
FROM python:3.11-slim-bookworm
COPY game.py /examples/
USER 1000:1000
