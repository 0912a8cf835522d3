# In a sandbox, `command` runs in the directory where `gameyard up` started, and the image is not used.
# For a cluster, name an image that holds the game.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: mirror
spec:
  replicas: 2
  template:
    spec:
      ports:
        - name: game
          containerPort: 7654
          protocol: UDP
      template:
        spec:
          containers:
            - name: game
              image: example.com/mirror-game:1
              command: [python3, examples/game.py]
              env:
                # A sandbox's Pods share one network, so each game binds its own Pod's address.
                - name: POD_IP
                  valueFrom:
                    fieldRef:
                      fieldPath: status.podIP
