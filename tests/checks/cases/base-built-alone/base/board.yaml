# expect nothing: the overlay beside it adds the selector
apiVersion: apps/v1
kind: Deployment
metadata: {name: board}
spec:
  template:
    spec:
      containers:
      - {name: board, image: "example.com/board:1"}
