apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: websites.web.example.dev
spec:
  group: web.example.dev
  scope: Namespaced
  names: {kind: Website, plural: websites}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.metadata.annotations.website\.oarlock\.dev/state'}
        - {name: URL, type: string, jsonPath: .status.publish.url}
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
                port: {type: integer, minimum: 1, maximum: 65535, default: 80}
                host: {type: string, description: 'Without a host, the site gets no Ingress.'}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
