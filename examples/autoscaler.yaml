# Keeps two servers Ready beyond those in a match, up to ten in all.
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: mirror
spec:
  fleetName: mirror
  policy:
    type: Buffer
    buffer:
      bufferSize: 2
      maxReplicas: 10
