apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.reconciler.example.dev
spec:
  group: reconciler.example.dev
  scope: Namespaced
  names: {plural: apps, singular: app, kind: App}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                replicas: {type: integer, minimum: 0, default: 1}
                port: {type: integer, minimum: 1, maximum: 65535}
                secret: {type: string, minLength: 1, description: A Secret whose keys become environment variables.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
