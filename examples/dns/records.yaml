apiVersion: dns.example.dev/v1
kind: Record
metadata:
  name: www
spec:
  server: main
  address: 192.0.2.1
---
apiVersion: dns.example.dev/v1
kind: Record
metadata:
  name: mail
spec:
  server: main
  address: 192.0.2.2
