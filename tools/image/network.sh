# shellcheck shell=bash
# Makes downloads trust the authorities in the build secret `certificates`, if there is one.

if [[ -s /run/secrets/certificates ]]; then
  export {CURL_CA_BUNDLE,MAMBA_SSL_VERIFY,PIP_CERT,SSL_CERT_FILE}=/run/secrets/certificates
fi
