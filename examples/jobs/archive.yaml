apiVersion: jobs.example.dev/v1
kind: Archive
metadata:
  name: minutes
spec:
  text: "Nothing was decided. "
  copies: 1000
