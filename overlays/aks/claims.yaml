apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: both-claims
spec:
  # Built-in Azure Files on SSD, over SMB. Any uid can write, but chmod fails: see components/azure-files-class.
  storageClassName: azurefile-csi-premium
  resources:
    requests:
      # The smallest premium share.
      storage: 100Gi
