apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servers.dns.example.dev
spec:
  group: dns.example.dev
  scope: Namespaced
  names: {kind: Server, plural: servers}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.metadata.annotations.dns\.oarlock\.dev/state'}
        - {name: Domain, type: string, jsonPath: .spec.domain}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [domain]
              properties:
                domain: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: records.dns.example.dev
spec:
  group: dns.example.dev
  scope: Namespaced
  names: {kind: Record, plural: records}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.metadata.annotations.dns\.oarlock\.dev/state'}
        - {name: Address, type: string, jsonPath: .spec.address}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [server, address]
              properties:
                address: {type: string, format: ipv4}
                server:
                  type: string
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: A record cannot move to another server.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
