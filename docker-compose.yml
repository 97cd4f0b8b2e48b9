# A hub, two workers and Jaeger, for trying hubq with pods that really run: see docs/deploy.md.
name: hubq

x-k3s: &k3s
  image: rancher/k3s:v1.34.3-k3s1
  privileged: true
  tmpfs: [/run, /var/run]
  volumes: [./.compose:/fleet]
  healthcheck:
    test: [CMD-SHELL, 'kubectl --kubeconfig "$$K3S_KUBECONFIG_OUTPUT" wait node --all --for condition=Ready']
    interval: 5s
    retries: 60

# Each program shares its cluster's network, so the two reach each other on loopback.
x-hubq: &hubq
  image: hubq:0.1.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  volumes: [./.compose:/fleet:ro]
  environment:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-started: &started {condition: service_healthy}
x-done: &done {condition: service_completed_successfully}

services:
  hub:
    <<: *k3s
    command: server --https-listen-port 16443 --disable traefik,metrics-server --egress-selector-mode disabled --kube-apiserver-arg enable-aggregator-routing=false
    environment: {K3S_KUBECONFIG_OUTPUT: /fleet/hub.kubeconfig, K3S_KUBECONFIG_MODE: "644"}
    ports: ["127.0.0.1:16443:16443"]
  east:
    <<: *k3s
    command: server --https-listen-port 17443 --tls-san east --disable traefik,metrics-server --egress-selector-mode disabled
    environment: {K3S_KUBECONFIG_OUTPUT: /fleet/east.kubeconfig, K3S_KUBECONFIG_MODE: "644"}
    ports: ["127.0.0.1:17443:17443"]
  west:
    <<: *k3s
    command: server --https-listen-port 18443 --tls-san west --disable traefik,metrics-server --egress-selector-mode disabled
    environment: {K3S_KUBECONFIG_OUTPUT: /fleet/west.kubeconfig, K3S_KUBECONFIG_MODE: "644"}
    ports: ["127.0.0.1:18443:18443"]

  jaeger:
    image: jaegertracing/jaeger:2.23.0
    ports: ["127.0.0.1:16686:16686"]

  install-hub:
    <<: *hubq
    pull_policy: build
    build: {context: ., dockerfile: deploy/Dockerfile}
    network_mode: service:hub
    depends_on: {hub: *started}
    command: hubq install hub --kubeconfig /fleet/hub.kubeconfig --external-url https://127.0.0.1:9443 --history
  install-east:
    <<: *hubq
    network_mode: service:east
    depends_on: {east: *started, install-hub: *done}
    command: hubq install worker --kubeconfig /fleet/east.kubeconfig --external-url https://127.0.0.1:9443
  install-west:
    <<: *hubq
    network_mode: service:west
    depends_on: {west: *started, install-hub: *done}
    command: hubq install worker --kubeconfig /fleet/west.kubeconfig --external-url https://127.0.0.1:9443

  manager:
    <<: *hubq
    network_mode: service:hub
    restart: on-failure
    depends_on: {install-hub: *done}
    command: hubq-manager --kubeconfig /fleet/hub.kubeconfig
  history:
    <<: *hubq
    network_mode: service:hub
    restart: on-failure
    depends_on: {install-hub: *done}
    volumes: ["./.compose:/fleet:ro", "history:/var/lib/hubq"]
    command: hubq-history --kubeconfig /fleet/hub.kubeconfig
  agent-east:
    <<: *hubq
    network_mode: service:east
    restart: on-failure
    depends_on: {install-east: *done}
    command: hubq-agent --kubeconfig /fleet/east.kubeconfig
  agent-west:
    <<: *hubq
    network_mode: service:west
    restart: on-failure
    depends_on: {install-west: *done}
    command: hubq-agent --kubeconfig /fleet/west.kubeconfig

  join:
    <<: *hubq
    network_mode: service:hub
    depends_on: [manager, agent-east, agent-west]
    command:
      - sh
      - -ec
      - |
        for worker in east west; do
          sed "s|//127.0.0.1:|//$$worker:|" /fleet/$$worker.kubeconfig > /tmp/$$worker.kubeconfig
          hubq join $$worker --kubeconfig /fleet/hub.kubeconfig \
            --worker-kubeconfig /tmp/$$worker.kubeconfig --managed --queue default/user-queue
        done

volumes:
  history:
