# For metrics and /configz. Scheduling does not pass through it.
apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth-system
spec:
  selector:
    app.kubernetes.io/name: berth
  ports:
    - name: https
      port: 10259
      targetPort: https
