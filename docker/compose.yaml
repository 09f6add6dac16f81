# One instance: REEFLINE_ACCESS_TOKEN=... docker compose -f docker/compose.yaml up
name: reefline
services:
  reefline:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${REEFLINE_IMAGE:-reefline} # or laya
    environment:
      REEFLINE_ACCESS_TOKEN: ${REEFLINE_ACCESS_TOKEN:?16 or more letters or digits}
    ports:
      - 127.0.0.1:8484:8484
    volumes:
      - data:/data
    stop_grace_period: 10m # streams under way finish
    restart: unless-stopped
volumes:
  data:
