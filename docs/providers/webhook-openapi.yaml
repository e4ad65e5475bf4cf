openapi: 3.0.3
info:
  title: lbsync webhook provider
  version: "1"
  description: >-
    What a server implements to be lbsync's provider. Both sides ignore unknown fields. A reply may be
    compressed with gzip or deflate. Up to `--concurrency` requests run at once, at no limit of rate unless
    `--provider-rate` sets one.
security:
  - {}
  - bearer: []
paths:
  /v1/balancers:
    get:
      operationId: listBalancers
      summary: Every owned load balancer of one cluster
      parameters:
        - {name: cluster, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: The whole list. Its items may leave out `backends`.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: {type: array, nullable: true, items: {$ref: "#/components/schemas/Summary"}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/balancers/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
    get:
      operationId: getBalancer
      summary: What the load balancer holds now
      responses:
        "200": {$ref: "#/components/responses/Balancer"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: putBalancer
      summary: Create or update an owned load balancer, without changing its backends
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Settings"
                - required: [owner, listeners, healthCheck, sourceRanges, sessionAffinity]
      responses:
        "200": {$ref: "#/components/responses/Balancer"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteBalancer
      summary: Delete an owned load balancer
      description: >-
        lbsync reads first, to check the owner. If that finds nothing although this process has sent a PUT,
        it deletes anyway, in case your reads lag.
      responses:
        "204": {description: Deleted.}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/balancers/{id}/backends:
    parameters:
      - $ref: "#/components/parameters/Id"
    patch:
      operationId: changeBackends
      summary: Add backends and, only if that succeeds, remove others
      description: Repeating it is harmless. Adding a draining backend makes it active again.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [add, remove]
              properties:
                add: {type: array, items: {$ref: "#/components/schemas/Backend"}}
                remove: {type: array, items: {$ref: "#/components/schemas/Backend"}}
      responses:
        "204": {description: Done.}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  parameters:
    Id:
      name: id
      in: path
      required: true
      description: The Service's UID if owned, or the value of `lbsync.io/attach`, percent-encoded.
      schema: {type: string}
  responses:
    Balancer:
      description: The load balancer, with all of its backends.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Summary"
              - required: [backends]
    NotFound:
      description: It does not exist. A 404 with any other body is an error, not an absence.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: string, enum: [NotFound]}
    Failure:
      description: Retried. 400 and 422 mean that the request, or a backend in it, is refused.
      headers:
        Retry-After: {schema: {type: string}}
      content:
        application/json:
          schema:
            type: object
            properties:
              error: {type: string}
              message: {type: string, description: Shown in an Event on the Service.}
              rejected:
                type: array
                description: The addresses that cannot be added.
                items: {type: string}
  schemas:
    Settings:
      type: object
      properties:
        owner:
          type: object
          nullable: true
          description: Null for a load balancer that lbsync did not make.
          required: [cluster, class, namespace, name, uid]
          properties:
            cluster: {type: string}
            class: {type: string}
            namespace: {type: string}
            name: {type: string}
            uid: {type: string}
        listeners:
          type: array
          items:
            type: object
            required: [protocol, port, nodePort]
            properties:
              protocol: {type: string, enum: [TCP, UDP, SCTP]}
              port: {type: integer, minimum: 1, maximum: 65535}
              nodePort: {type: integer, minimum: 1, maximum: 65535}
        healthCheck:
          type: object
          description: >-
            HTTP GET of `path` on `port` of each backend. Without a path, a TCP check of `port`. Report it for
            an attached pool too, or a Local Service gets only the nodes that have a working pod.
          required: [port]
          properties:
            port: {type: integer, minimum: 1, maximum: 65535}
            path: {type: string}
            protocol:
              type: string
              description: In replies only. What an attached pool's check speaks if not HTTP or TCP, such as HTTPS.
        sourceRanges:
          type: array
          description: CIDRs that may connect. Empty means anywhere.
          items: {type: string}
        sessionAffinity: {type: string, enum: [None, ClientIP]}
        proxyProtocol:
          type: string
          enum: [v1, v2]
          description: >-
            Send this PROXY header to the backends, but never in a health check. Absent means off.
            lbsync sends it only with the option `proxy-protocol=true`.
    Summary:
      allOf:
        - $ref: "#/components/schemas/Settings"
        - type: object
          required: [id]
          properties:
            id: {type: string}
            ingress:
              type: array
              maxItems: 100
              items:
                type: object
                properties:
                  ip: {type: string}
                  ipMode: {type: string, enum: [VIP, Proxy]}
                  hostname: {type: string}
            passthrough:
              type: boolean
              description: Packets reach the nodes still addressed to `ingress`.
            blindCheck:
              type: boolean
              description: The check cannot tell which nodes have a Local Service's pods, so lbsync adds only those.
            hazards:
              type: object
              maxProperties: 10
              additionalProperties: {type: string}
              description: >-
                Why writing to this attached pool would harm others, as a sentence under a short name. lbsync
                attaches only if `lbsync.io/attach-despite` lists each name, and never empties the pool.
            backends: {type: array, nullable: true, maxItems: 50000, items: {$ref: "#/components/schemas/Backend"}}
    Backend:
      type: object
      required: [address]
      properties:
        address: {type: string, description: The backend's identity.}
        node: {type: string, description: Absent for a foreign or unknown node.}
        providerID: {type: string}
        state: {type: string, enum: [active, draining], description: In replies only.}
        health:
          type: string
          description: >-
            In replies only. `healthy` if the backend gets traffic now, on every port. `unhealthy` if its
            check fails or has yet to pass. Any other value, or none, means unknown.
