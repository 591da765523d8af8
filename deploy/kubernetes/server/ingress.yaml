# It provides the TLS, for workers too. Set its controller to allow large uploads, and not to
# buffer event streams.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: gpulane
spec:
  tls:
    - {hosts: [gpus.example.com], secretName: gpulane-tls}
  rules:
    - host: gpus.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: gpulane
                port: {name: http}
