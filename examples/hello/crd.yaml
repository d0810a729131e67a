apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.hello.example.dev
spec:
  group: hello.example.dev
  scope: Namespaced
  names: {kind: Greeting, plural: greetings}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.metadata.annotations.hello\.oarlock\.dev/state'}
        - {name: Message, type: string, jsonPath: .status.greet.message}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [who]
              properties:
                who: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
