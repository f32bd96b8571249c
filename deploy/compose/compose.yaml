# The exporter, Prometheus and Grafana on one node. See docs/operating.md.
name: highwater

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  exporter:
    <<: *hardened
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    read_only: true
    # NVML names processes by the host's ids.
    pid: host
    ports: ["127.0.0.1:10090:10090"]
    volumes:
      - type: bind
        source: /run/highwater
        target: /run/highwater
        read_only: true
        bind:
          # Docker would create it for root alone, and no trainer could publish.
          create_host_path: false
      - exporter:/var/lib/highwater-exporter
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *hardened
    image: grafana/grafana:11.6.0
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/highwater/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/highwater.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/highwater.yml:ro
      - ../../dashboards:/etc/grafana/highwater:ro
      - grafana:/var/lib/grafana

volumes:
  exporter:
  prometheus:
  grafana:
