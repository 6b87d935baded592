# shellcheck shell=bash
# Makes downloads trust the authorities in the build secret `certificates`, if there is one.

if [[ -s /run/secrets/certificates ]]; then
  export {CONDA_SSL_VERIFY,CURL_CA_BUNDLE,PIP_CERT,SSL_CERT_FILE}=/run/secrets/certificates
fi
