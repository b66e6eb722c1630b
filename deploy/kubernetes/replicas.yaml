apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mcp-runtime
spec:
  replicas: 3 # haproxy.cfg has a line for each
  serviceName: mcp-runtime-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: mcp-runtime}
  template:
    metadata:
      labels: {app: mcp-runtime}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      hostUsers: false # no user of the pod is a user of the node
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 960 # --drain, and time to save what is left
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # or each restart would change the modes of the sandboxes' files
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: mcp-runtime}
      containers:
        - name: runtime
          image: mcp-runtime
          args:
            - serve
            - --harness
            - --config=/etc/mcp-runtime/config.yaml
            - --http=0.0.0.0:8080
            - --metrics=0.0.0.0:9090
            - --max-sandboxes=128
            - --drain=15m
            - --drain-sandboxes
          env:
            - name: MCP_RUNTIME_TOKEN
              valueFrom:
                secretKeyRef: {name: mcp-runtime, key: token}
          ports:
            - {name: mcp, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: mcp}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: mcp}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # The default profiles forbid namespaces and mounts, and a masked /proc forbids a fresh one.
            # Each sandbox has a seccomp filter and a /proc of its own.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            procMount: Unmasked
          volumeMounts:
            - {name: state, mountPath: /home/runtime}
            - {name: config, mountPath: /etc/mcp-runtime, readOnly: true}
            - {name: tasks, mountPath: /tasks}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: mcp-runtime}
        - name: tasks # put your repositories here, unless they come in images
          emptyDir: {}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-runtime-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a draining replica still serves its sandboxes
  selector: {app: mcp-runtime}
  ports:
    - {name: mcp, port: 8080}
    - {name: metrics, port: 9090}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcp-runtime
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mcp-runtime}
