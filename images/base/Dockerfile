# The image for jobs that name none: compilers, Python, Open MPI, ssh, Valgrind and `module`.
# For GPU nodes, build it on a CUDA image from the Debian family.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

COPY packages.txt /tmp/
# A base that has the packages needs no network. Each job brings its own ssh host key.
RUN if ! xargs dpkg --status </tmp/packages.txt >/dev/null 2>&1; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends </tmp/packages.txt; \
    fi \
    && rm -rf /tmp/packages.txt /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# `module` has to be a shell function, and of the shells only bash takes functions from the
# environment. As `sh` too, it gives `module` to every script, whatever its first line.
RUN ln -sf bash /bin/sh
ENV BASH_FUNC_module%%='() { eval "$(/usr/bin/modulecmd sh "$@")"; }' LANG=C.UTF-8
CMD ["bash"]
