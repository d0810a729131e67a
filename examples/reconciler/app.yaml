apiVersion: v1
kind: Secret
metadata:
  name: shop-settings
stringData:
  GREETING: hello
---
apiVersion: reconciler.example.dev/v1
kind: App
metadata:
  name: shop
spec:
  image: nginx:1.27
  port: 80
  secret: shop-settings
