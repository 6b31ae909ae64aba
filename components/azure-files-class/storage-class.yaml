apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: torchgang-azurefile
provisioner: file.csi.azure.com
allowVolumeExpansion: true
parameters:
  skuName: Premium_LRS
mountOptions:
  # Only a file's owner may chmod it or set its times, and on SMB the mount names the owner of all files.
  - uid=1000
  - gid=1000
  - mfsymlinks
  - nosharesock
  # The built-in classes cache for 30 s, so a pod may see the lease change hands that much later.
  - actimeo=1
