FROM debian:bookworm-slim AS system

# A run with no image sees this /usr, so add here what your patterns need.
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl fossil git \
      iproute2 iptables libseccomp2 media-types openssh-client poppler-utils python3 python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home ocx && install -d -o ocx -g ocx -m 700 /data /scratch

FROM system AS build
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/ocx UV_PYTHON=/usr/bin/python3 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-dev --no-install-project
# Copied and not mounted, because Podman's cache does not notice a change in a mounted folder.
COPY . .
ARG OCX_CONDA_MIRROR
RUN /opt/uv/bin/uv sync --locked --no-dev --no-editable && scripts/install-caddy /opt/ocx

FROM system
COPY --from=build /opt/ocx /opt/ocx
ENV PATH=/opt/ocx/bin:$PATH OCX_DATA=/data
USER 1000:1000
CMD ["ocx", "--help"]
