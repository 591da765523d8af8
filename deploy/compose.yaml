# A server on PostgreSQL, and with `--profile nvidia` a worker for this host's GPUs.
services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gpulane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gpulane]
      interval: 5s
      retries: 12

  server:
    image: gpulane
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --no-worker, "--listen=0.0.0.0:7480", --behind-proxy]
    restart: unless-stopped
    environment:
      GPULANE_DATABASE: postgres://gpulane@database/gpulane
      PGPASSWORD: ${POSTGRES_PASSWORD}
    # Loopback only: other hosts must come through a proxy that provides TLS.
    ports: ["127.0.0.1:7480:7480"]
    volumes:
      - server:/var/lib/gpulane
    networks: [default, storage]
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7480/readyz"]
      interval: 10s

  worker:
    profiles: [nvidia]
    image: ${WORKER_IMAGE:-gpulane}
    command: [worker, "--server=http://server:7480", --plain-http]
    restart: unless-stopped
    stop_grace_period: 15m
    hostname: compose-worker
    environment:
      GPULANE_TOKEN: ${WORKER_TOKEN:-}
    volumes:
      - worker:/var/lib/gpulane
      # The host's own locks. The folder must exist, or Docker would make it for root alone.
      - type: bind
        source: /var/tmp/gpulane
        target: /var/tmp/gpulane
    depends_on: [server]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

networks:
  # Tests cannot reach the database.
  storage:
    internal: true

volumes:
  database:
  server:
  worker:
