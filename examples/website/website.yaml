apiVersion: web.example.dev/v1
kind: Website
metadata:
  name: shop
spec:
  image: nginx:1.27
  replicas: 2
  host: shop.example.dev
