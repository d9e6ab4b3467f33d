# The manager's image. The base needs Python 3.11 or later with `venv`, on glibc 2.33 or later.
ARG BASE_IMAGE=python:3.12-slim-bookworm

# The dependencies have a layer of their own, which is rebuilt only when their list changes.
FROM ${BASE_IMAGE} AS dependencies
COPY pyproject.toml /
RUN python3 -c 'import tomllib; project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], sep="\n")' >/requirements.txt

FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY --from=dependencies /requirements.txt /src/
RUN python3 -m venv /opt/venv && pip install -r /src/requirements.txt
COPY . /src
RUN pip install --no-deps /src && rm -r /src \
    && useradd --uid 1000 --non-unique ridge && install -d -o 1000 /data

USER 1000
ENV RIDGE_HOME=/data/ridgeline
CMD ["ridge", "serve"]
