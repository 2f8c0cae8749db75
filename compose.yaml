# docs/howto/deploy.md says how to make .env, and what security_opt costs.
x-ocx: &ocx
  build: .
  user: "1000:1000"
  init: true
  restart: unless-stopped
  stop_grace_period: 30s  # with none given, Podman kills at once
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: &logging
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-server: &server
  <<: *ocx
  volumes: [server:/data, scratch:/scratch]
  environment:
    OCX_DATA: /data
    OCX_SCRATCH: /scratch  # the proxy finds the web process and the apps by sockets in it
    OCX_EXTROOT: /data/ext
    DATABASE_URL: postgresql://ocx:${POSTGRES_PASSWORD:?Put it in .env}@postgres/ocx
    OCX_REDIS_URL: redis://:${REDIS_PASSWORD:?Put it in .env}@redis
    OCX_JOIN_TOKEN: ${OCX_JOIN_TOKEN:?Put it in .env}
    OCX_PUBLIC_URL: ${OCX_PUBLIC_URL:-http://localhost:8000}
    OCX_PUBLIC_FOSSIL_URL: ${OCX_PUBLIC_FOSSIL_URL:-http://localhost:8080}
    OCX_APPS_DOMAIN: ${OCX_APPS_DOMAIN:-localhost}
    # The port is published on loopback only, and a proxy on the host arrives from the network's gateway.
    OCX_TRUSTED_PROXIES: ${OCX_TRUSTED_PROXIES:-10.0.0.0/8,172.16.0.0/12,192.168.0.0/16}
    OCX_CONDA_MIRROR: ${OCX_CONDA_MIRROR:-}
    OCX_EMAIL_URL: ${OCX_EMAIL_URL:-}
    OCX_EMAIL_FROM: ${OCX_EMAIL_FROM:-}
    OCX_EMAIL_OUTCOMES: ${OCX_EMAIL_OUTCOMES:-}
    OCX_WEBHOOK_URL: ${OCX_WEBHOOK_URL:-}
    OCX_WEBHOOK_SECRET: ${OCX_WEBHOOK_SECRET:-}
  depends_on:
    init: {condition: service_completed_successfully}

x-bubblewrap: &bubblewrap
  - no-new-privileges:true
  - seccomp=unconfined   # to make namespaces
  - apparmor=unconfined  # to mount inside them
  - ${UNMASK_OPTION:-systempaths=unconfined}  # to mount a fresh /proc. Podman calls it unmask=ALL

x-check: &check
  interval: 10s
  timeout: 5s
  start_period: 30s

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    stop_grace_period: 30s
    logging: *logging
    environment:
      POSTGRES_USER: ocx
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ocx]

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    stop_grace_period: 30s
    logging: *logging
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Put it in .env}
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        save ""
        requirepass $$REDISCLI_AUTH
        END
    healthcheck:
      <<: *check
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  init:
    <<: *server
    command: [ocx, init, --bind=0.0.0.0, --web-host=proxy, --fossil-host=fossil]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  fossil:
    <<: *server
    command: [ocx, fossil]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fso, /dev/null, "http://127.0.0.1:8080/login"]

  proxy:
    <<: *server
    command: [ocx, proxy]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *check
      test: [CMD, curl, -so, /dev/null, "http://127.0.0.1:8000/healthz?part=database"]

  apps:
    <<: *server
    command: [ocx, app-host]
    security_opt: *bubblewrap  # for cgi and service apps. Remove the line if yours are all static
    healthcheck:
      <<: *check
      test: [CMD-SHELL, "curl -so /dev/null --unix-socket $$OCX_SCRATCH/*/apps.sock http://apps/"]

  web:
    <<: *server
    command: [ocx, web]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fs, "http://proxy:8000/healthz?part=database"]

  sync:
    <<: *server
    command: [ocx, sync]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fs, "http://proxy:8000/healthz?part=sync"]

  worker:
    <<: *server
    command: [ocx, worker]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fs, "http://proxy:8000/healthz?part=worker"]

  node:
    <<: *ocx
    command: [ocx, node, up, --allow-http]
    security_opt: *bubblewrap
    stop_grace_period: 10m
    environment:
      OCX_DATA: /data
      OCX_URL: http://proxy:8000
      OCX_CONDA_MIRROR: ${OCX_CONDA_MIRROR:-}
      OCX_JOIN_TOKEN: ${OCX_JOIN_TOKEN:?Put it in .env}
    volumes: [nodes:/data]
    depends_on:
      web: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fs, "http://proxy:8000/healthz?part=node"]

volumes:
  server: {}
  scratch: {}
  nodes: {}
  postgres: {}
