# `hushbox serve --backend kubernetes`. See docs/kubernetes.md for the image and the two Secrets.
#
# The guests have a namespace of their own, and the server has rights only there. So it can neither read a Secret
# through the API nor start a pod beside its own.
apiVersion: v1
kind: Namespace
metadata:
  name: hushbox
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: hushbox-guests
  # Only this level admits the init container that locks a pod's network. The policy below narrows it again.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hushbox-guests}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: hushbox-guests}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - {name: containers, expression: "object.spec.containers + object.spec.?initContainers.orValue([])"}
  validations:
    - message: a guest shares no namespace with its node, and has no token
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && !object.spec.automountServiceAccountToken
    - message: a guest has no volume of its node's
      expression: object.spec.volumes.all(v, has(v.configMap) || has(v.emptyDir) || has(v.persistentVolumeClaim))
    - message: a guest has no privilege but NET_ADMIN
      expression: >-
        variables.containers.all(c, !has(c.ports) && !c.securityContext.privileged &&
          !c.securityContext.allowPrivilegeEscalation && c.securityContext.seccompProfile.type == 'RuntimeDefault' &&
          c.securityContext.?procMount.orValue('Default') == 'Default' && !has(c.securityContext.seLinuxOptions) &&
          c.securityContext.?appArmorProfile.?type.orValue('') != 'Unconfined' &&
          c.securityContext.capabilities.drop == ['ALL'] &&
          c.securityContext.capabilities.?add.orValue([]).all(name, name == 'NET_ADMIN'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hushbox-guests}
spec:
  policyName: hushbox-guests
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hushbox, namespace: hushbox}
---
# Enough for sandboxes that may lock their network, and have no volume claim.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hushbox, namespace: hushbox-guests}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  # It creates a pod only as a dry run, to learn why a Job has none.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hushbox, namespace: hushbox-guests}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hushbox}
subjects: [{kind: ServiceAccount, name: hushbox, namespace: hushbox}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: hushbox, namespace: hushbox}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hushbox, namespace: hushbox}
spec:
  # The store has one writer.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: hushbox}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushbox}
    spec:
      serviceAccountName: hushbox
      enableServiceLinks: false
      # The pod's pause process then reaps the keepers, which the server does not wait for.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: registry.example.com/hushbox:latest
          # From --image on, these are the grant: see docs/api.md.
          args:
            - serve
            - --listen=0.0.0.0:8443
            - --tokens=/config/tokens.env
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --backend=kubernetes
            - --kube-namespace=hushbox-guests
            - --image=debian:12
            - --memory=1g
            - --ttl=8h
          ports: [{name: https, containerPort: 8443}]
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
          lifecycle:
            # A sandbox ends with its keeper. This saves its files first.
            preStop:
              exec: {command: [hushbox, stop, --all, --time=1]}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: hushbox}}
        - {name: config, secret: {secretName: hushbox, defaultMode: 0440}}
        - {name: tls, secret: {secretName: hushbox-tls, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata: {name: hushbox, namespace: hushbox}
spec:
  selector: {app.kubernetes.io/name: hushbox}
  ports: [{name: https, port: 443, targetPort: https}]
