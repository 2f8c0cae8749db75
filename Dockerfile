FROM debian:bookworm-slim

# A run with no image sees this /usr, so add here what your patterns need.
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap ca-certificates caddy curl fossil git \
      iproute2 iptables libseccomp2 media-types openssh-client poppler-utils python3 python3-venv \
 && rm -rf /var/lib/apt/lists/*

RUN --mount=target=/source \
    python3 -m venv /tmp/uv && /tmp/uv/bin/pip install --no-cache-dir uv \
 && UV_PROJECT_ENVIRONMENT=/opt/ocx /tmp/uv/bin/uv sync --project /source --python /usr/bin/python3 \
      --locked --no-dev --no-editable --compile-bytecode --no-cache \
 && rm -rf /tmp/uv \
 && useradd --uid 1000 --create-home ocx && install -d -o ocx -g ocx -m 700 /data /scratch

ENV PATH=/opt/ocx/bin:$PATH OCX_DATA=/data
USER 1000:1000
CMD ["ocx", "--help"]
