# A farm on one container host. docs/deploying.md gives the first steps.
name: farm

x-service: &service
  init: true
  restart: unless-stopped

x-farm: &farm
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  postgres:
    <<: *service
    image: postgres:18
    environment:
      POSTGRES_USER: farm
      POSTGRES_DB: farm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [journal:/var/lib/postgresql]
    networks: [database]
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      # Over TCP, since the server that makes the database at the first start listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, farm]

  redis:
    <<: *service
    image: redis:8
    # Nothing in Redis needs to outlive it, so it has no volume.
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
      - --save
      - ""
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, ping]

  coordinator:
    <<: *farm
    command: [farm, serve, --host, 0.0.0.0, --port, "8765"]
    environment:
      FARM_HOME: /var/lib/farm
      FARM_DATABASE_URL: postgresql://farm:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/farm
      FARM_REDIS_URL: *redis-url
      FARM_TOKEN: ${FARM_OWNER_TOKEN:?set it in .env}
      FARM_LEASE_SECONDS: ${FARM_LEASE_SECONDS:-30}
      FARM_LOG_FORMAT: ${FARM_LOG_FORMAT:-text}
      FARM_NOTIFY_URL: ${FARM_NOTIFY_URL:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
      OTEL_EXPORTER_OTLP_HEADERS: ${OTEL_EXPORTER_OTLP_HEADERS:-}
      OTEL_SERVICE_NAME: ${OTEL_SERVICE_NAME:-}
      OTEL_RESOURCE_ATTRIBUTES: ${OTEL_RESOURCE_ATTRIBUTES:-}
      FARM_GITEA_TOKEN: ${FARM_GITEA_TOKEN:-}
      FARM_GITEA_URL: ${FARM_GITEA_URL:-}
      FARM_FORGEJO_TOKEN: ${FARM_FORGEJO_TOKEN:-}
      FARM_FORGEJO_URL: ${FARM_FORGEJO_URL:-}
      FARM_LINEAR_TOKEN: ${FARM_LINEAR_TOKEN:-}
      FARM_LINEAR_CLIENT_ID: ${FARM_LINEAR_CLIENT_ID:-}
      FARM_LINEAR_CLIENT_SECRET: ${FARM_LINEAR_CLIENT_SECRET:-}
      FARM_LINEAR_WEBHOOK_SECRET: ${FARM_LINEAR_WEBHOOK_SECRET:-}
      FARM_JIRA_URL: ${FARM_JIRA_URL:-}
      FARM_JIRA_EMAIL: ${FARM_JIRA_EMAIL:-}
      FARM_JIRA_TOKEN: ${FARM_JIRA_TOKEN:-}
      FARM_JIRA_WEBHOOK_SECRET: ${FARM_JIRA_WEBHOOK_SECRET:-}
      FARM_GITHUB_URL: ${FARM_GITHUB_URL:-}
      FARM_GITHUB_TOKEN: ${FARM_GITHUB_TOKEN:-}
      FARM_GITHUB_APP_ID: ${FARM_GITHUB_APP_ID:-}
      FARM_GITHUB_PRIVATE_KEY: ${FARM_GITHUB_PRIVATE_KEY:-}
      FARM_GITHUB_WEBHOOK_SECRET: ${FARM_GITHUB_WEBHOOK_SECRET:-}
      FARM_GITLAB_URL: ${FARM_GITLAB_URL:-}
      FARM_GITLAB_TOKEN: ${FARM_GITLAB_TOKEN:-}
      FARM_GITLAB_WEBHOOK_SECRET: ${FARM_GITLAB_WEBHOOK_SECRET:-}
      FARM_GITEA_WEBHOOK_SECRET: ${FARM_GITEA_WEBHOOK_SECRET:-}
      FARM_FORGEJO_WEBHOOK_SECRET: ${FARM_FORGEJO_WEBHOOK_SECRET:-}
      FARM_ENCRYPTION_KEY: ${FARM_ENCRYPTION_KEY:-}
      FARM_PUBLIC_URL: ${FARM_PUBLIC_URL:-}
      FARM_FLOWER_URL: ${FARM_FLOWER_URL:-}
    volumes: [coordinator:/var/lib/farm]
    networks: [default, database]
    ports: ["${FARM_BIND:-127.0.0.1}:8765:8765"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    stop_grace_period: 30s
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8765/readyz"]

  worker:
    <<: *farm
    # Root, so that it can run steps as another user, who cannot read its token or Redis's password.
    user: root
    command: [farm, worker, --slots, "${FARM_SLOTS:-4}", --step-user, farm-step]
    # Docker's defaults refuse the namespaces and the /proc of an agent's sandbox. For podman, write [unmask=ALL].
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    env_file: [{path: worker.env, required: false}] # the agent CLIs' keys
    environment:
      FARM_HOME: /var/lib/farm-worker
      FARM_URL: http://coordinator:8765
      FARM_LOG_FORMAT: ${FARM_LOG_FORMAT:-text}
      FARM_SANDBOX: ${FARM_SANDBOX:-}
      FARM_TOKEN: ${FARM_WORKER_TOKEN:?make one as docs/deploying.md says, and set it in .env}
      FARM_REDIS_URL: *redis-url
    volumes: [/var/lib/farm-worker] # unnamed, so each worker has its own
    scale: ${FARM_WORKERS:-2}
    depends_on:
      coordinator: {condition: service_healthy}
    # SIGTERM drains a worker, and a step has an hour unless its flow gives it more.
    stop_grace_period: 65m
    healthcheck:
      <<: *health
      test: [CMD, farm-worker-health]

  flower:
    <<: *farm
    command: [farm, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      FARM_REDIS_URL: *redis-url
      FARM_TOKEN: ${FLOWER_PASSWORD:?set it in .env} # only the password of its pages
    ports: ["${FARM_BIND:-127.0.0.1}:5555:5555"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:5555/healthcheck"]

networks:
  database: {internal: true} # out of the workers' reach

volumes:
  journal:
  coordinator:
