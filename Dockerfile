# The manager's image. The base needs Python 3.11 or later with `venv`, on glibc 2.33 or later.
ARG BASE_IMAGE=python:3.12-slim-bookworm
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# The dependencies come first, so that a change to the code rebuilds little.
COPY pyproject.toml /src/
RUN python3 -m venv /opt/venv \
    && python -c 'import tomllib; print(*tomllib.load(open("/src/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >/src/requirements.txt \
    && pip install -r /src/requirements.txt
COPY . /src
RUN pip install --no-deps /src && rm -r /src \
    && useradd --uid 1000 --non-unique ridge && install -d -o 1000 /data

USER 1000
ENV RIDGE_HOME=/data/ridgeline
CMD ["ridge", "serve"]
