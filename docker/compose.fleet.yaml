# Three instances that share Valkey: REEFLINE_ACCESS_TOKEN=... docker compose -f docker/compose.fleet.yaml up
name: reefline-fleet
services:
  balancer:
    image: nginx:1.27-alpine
    ports:
      - 127.0.0.1:8484:8080
    volumes:
      - ./balancer.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      reefline:
        condition: service_healthy
    stop_grace_period: 10m
    restart: unless-stopped
  reefline:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      REEFLINE_ACCESS_TOKEN: ${REEFLINE_ACCESS_TOKEN:?16 or more letters or digits}
      REEFLINE_STORE: redis://valkey:6379/0
    deploy:
      replicas: 3
    networks: [default, store]
    depends_on:
      valkey:
        condition: service_healthy
    stop_grace_period: 10m # streams under way finish
    restart: unless-stopped
  valkey:
    image: valkey/valkey:8-alpine
    command: valkey-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    healthcheck:
      test: valkey-cli ping
      interval: 5s
    networks: [store]
    volumes:
      - valkey:/data
    restart: unless-stopped
networks:
  store:
    internal: true
volumes:
  valkey:
