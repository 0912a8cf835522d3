gameservers:
  namespaces: [default]
  serviceAccount: agones-sdk
  otherServiceAccounts: []
multiCluster: {anyNamespace: false}
uninstall: {deleteGameServers: false}
tls: {revision: 1, certManager: {enabled: false}}
