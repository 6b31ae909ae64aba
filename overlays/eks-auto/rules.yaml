# Over ../eks/rules.yaml. Auto Mode reserves the domain eks.amazonaws.com, and ignores a pod that names such a label.
otherLabels: []
