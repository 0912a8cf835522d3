{{/*
A certificate that lasts across upgrades, as JSON of its Secret's data.
Takes root, namespace, secret, commonName, ips, hosts and ca (from gameyard.ca).
One that is already there is kept, unless this chart issued it for other names, another CA or another `tls.revision`.
*/}}
{{- define "gameyard.certificate" -}}
{{- $stored := lookup "v1" "Secret" .namespace .secret }}
{{- $wanted := list .root.Values.tls.revision .ips .hosts (get .ca "tls.crt") | toJson | sha256sum | trunc 16 }}
{{- $issued := dig "metadata" "annotations" "gameyard.dev/issued-for" "" $stored }}
{{- if and $stored.data (or (not $issued) (eq $issued $wanted)) }}
{{- dict "data" $stored.data "issuedFor" $issued | toJson }}
{{- else }}
{{- $new := genSignedCert .commonName .ips .hosts 3650 (buildCustomCert (get .ca "tls.crt") (get .ca "tls.key")) }}
{{- dict "data" (dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "ca.crt" (get .ca "tls.crt")) "issuedFor" $wanted | toJson }}
{{- end }}
{{- end }}

{{/* Takes (namespace, secret). The CA's key is stored too, so that a renewed certificate needs no new trust. */}}
{{- define "gameyard.ca" -}}
{{- with (lookup "v1" "Secret" (first .) (last .)).data }}
{{- toJson . }}
{{- else }}
{{- $new := genCA (last .) 7300 }}
{{- dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) | toJson }}
{{- end }}
{{- end }}

{{/* Takes (root, name, namespace, certificate). */}}
{{- define "gameyard.tlsSecret" }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "gameyard.metadata" (initial .) }}
{{- with (last .).issuedFor }}
  annotations:
    gameyard.dev/issued-for: {{ . | quote }}
{{- end }}
data: {{ toJson (last .).data }}
{{- end }}

{{/* Takes (root, name, namespace): an Issuer of that name, with a long-lived CA of its own. */}}
{{- define "gameyard.issuer" }}
{{- $root := first . }}{{ $name := index . 1 }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gameyard.metadata" (list $root (print $name "-root") (last .)) }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gameyard.metadata" . }}
spec:
  isCA: true
  commonName: {{ $name }}
  secretName: {{ $name }}
  duration: 175200h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "gameyard.metadata" . }}
spec: {ca: {secretName: {{ $name }}}}
{{- end }}
