# shellcheck shell=bash
# A real MinIO on a free loopback port, for scripts that have sourced scratch.sh.
export AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY='a:secret/+key' HOME=${scratch:?}

# Before the first check, since without MinIO it skips the whole script.
minio_require() {
    type minio curl openssl >/dev/null 2>&1 && return
    echo "1..0 # SKIP needs minio (conda-forge's minio-server), curl and openssl"
    exit 0
}

# s3 METHOD PATH [CURL-OPTION...]: a request without the library.
s3() {
    curl -fsS --noproxy '*' -X "$1" --aws-sigv4 aws:amz:us-east-1:s3 \
        -H x-amz-content-sha256:UNSIGNED-PAYLOAD -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
        "${@:3}" "$AWS_ENDPOINT_URL/$2"
}

minio_answers_or_has_gone() {
    # shellcheck disable=SC2154 # scratch.sh has it
    s3 PUT bucket -k 2>/dev/null || ! kill -0 "${pids[minio]}"
}

# minio_start http|https: exports AWS_ENDPOINT_URL, and makes the bucket "bucket". For https, the
# certificate is certs/public.crt.
minio_start() {
    local attempt port
    rm -rf data certs
    mkdir certs
    [[ $1 == http ]] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
        -subj /O=minio -addext subjectAltName=DNS:localhost -keyout certs/private.key \
        -out certs/public.crt 2>/dev/null
    for ((attempt = 0; attempt < 5; attempt++)); do
        port=$((12000 + RANDOM % 20000))
        export AWS_ENDPOINT_URL=$1://localhost:$port
        start minio env MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_DOMAIN=localhost MINIO_UPDATE=off \
            MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" MINIO_BROWSER=off \
            setpriv --pdeathsig KILL minio server --address "127.0.0.1:$port" --certs-dir certs data
        eventually minio_answers_or_has_gone && kill -0 "${pids[minio]}" && return
    done
    cat minio.log
    return 1
}
