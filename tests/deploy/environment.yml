# Apart from the development environment, which every contributor has to download.
channels: [conda-forge, nodefaults]
dependencies:
  - docker-compose=5.5.1
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
