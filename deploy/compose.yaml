# Temporal on PostgreSQL, for a fleet of workers. See docs/deploying.md.
#   POSTGRES_PASSWORD=… docker compose up -d
name: tmax-temporal

# The server pastes it into YAML unescaped, so it must hold no " or \.
x-password: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment: { POSTGRES_USER: temporal, POSTGRES_PASSWORD: *password }
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, because the server that first sets the database up listens only on a socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, temporal]
      interval: 2s
      retries: 60

  # Creates the two databases, or brings their schemas up to this version.
  schema:
    image: &tools temporalio/admin-tools:${TEMPORAL_VERSION:-1.31.0}
    depends_on: { postgres: { condition: service_healthy } }
    environment:
      { SQL_PLUGIN: postgres12, SQL_HOST: postgres, SQL_PORT: 5432, SQL_USER: temporal, SQL_PASSWORD: *password }
    entrypoint: [sh, -ec]
    command:
      - |
        migrate() {
          temporal-sql-tool --db "$$1" create
          temporal-sql-tool --db "$$1" setup-schema -v 0.0
          temporal-sql-tool --db "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.31.0}
    restart: unless-stopped
    depends_on: { schema: { condition: service_completed_successfully } }
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      # This version only warns without it, and says that later ones will refuse to start.
      TEMPORAL_ALLOW_NO_AUTH: "true"
      # Fixed at the first start.
      NUM_HISTORY_SHARDS: 64
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs: [{ source: dynamic, target: /etc/temporal/dynamic.yaml }]
    # It asks for no credentials, and whoever can reach it can run code on every worker.
    ports: ["${TEMPORAL_BIND:-127.0.0.1}:7233:7233"]

  namespace:
    image: *tools
    # Until the server answers.
    restart: on-failure
    depends_on: [temporal]
    environment: { TEMPORAL_ADDRESS: "temporal:7233", TEMPORAL_NAMESPACE: default }
    entrypoint: [sh, -c]
    command: [temporal operator namespace describe || temporal operator namespace create --retention 720h]

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on: [temporal]
    environment: { TEMPORAL_ADDRESS: "temporal:7233" }
    ports: ["127.0.0.1:8233:8080"]

configs:
  # The server wants this file, even with nothing in it.
  dynamic: { content: "{}" }

volumes:
  database:
