apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: torchgang
          # Build images/function.Dockerfile, and push it to a registry of yours.
          image: registry.example.com/torchgang:0.3.0
          command: [/var/run/argocd/argocd-cmp-server]
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: var-files, mountPath: /var/run/argocd}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            # Not the repo-server's own, which holds every repository.
            - {name: torchgang-tmp, mountPath: /tmp}
      volumes:
        - {name: torchgang-tmp, emptyDir: {}}
