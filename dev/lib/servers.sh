# shellcheck shell=bash
# How each server is installed (NAME_home), given ports (NAME_ports), started (NAME_start) and
# checked (NAME_answers).

: "${dev:?}" "${cache:?}" "${state:?}"

# The serial collector suits a small heap on few cores. No JMX port is opened.
jvm=(-XX:+UseSerialGC -XX:-UsePerfData -Djava.awt.headless=true -Djava.net.preferIPv4Stack=true)
# Short-lived or lightly used JVMs start sooner without the optimising compiler.
quick_jvm=("${jvm[@]}" -XX:TieredStopAtLevel=1)

address() {
    case $1 in
        kafka) echo "127.0.0.1:$(port_of kafka)" ;;
        redis) echo "redis://127.0.0.1:$(port_of redis)" ;;
        registry) echo "http://127.0.0.1:$(port_of registry)/apis/ccompat/v6" ;;
    esac
}

# cached PROJECT GOAL [FINISH [OPTIONS...]]: prints the cache directory that Maven's GOAL, with OPTIONS,
# fills from dev/PROJECT/pom.xml. It is filled under another name and renamed, so one that exists is
# complete.
cached() {
    local name=${1##*/} pom=$dev/$1/pom.xml goal=$2 finish=${3:-true} home
    home=$cache/$name-$({ cat "$pom"; printf %s "${@:4}"; } | digest)
    if [[ ! -d $home ]]; then
        "$dev/setup" run >&2 && mkdir -p "$cache" || exit
        (
            lock 8
            if [[ -d $home ]]; then exit; fi
            say "downloading $name from Maven Central into $cache"
            rm -rf "$home".partial.*
            partial=$(mktemp -d "$home.partial.XXXXXX") || exit
            if ! mvn -B -q -f "$pom" "$goal" "${@:4}" -DoutputDirectory="$partial" >"$home.log" 2>&1; then
                tail -n 30 "$home.log" >&2
                die "could not download $name; the whole log is $home.log"
            fi
            "$finish" "$partial" && chmod 755 "$partial" && mv "$partial" "$home" && rm -f "$home.log"
        ) 8>"$cache/$name.lock" || exit
    fi
    echo "$home"
}

kafka_home() {
    local options=()
    if [[ -n ${WEIR_KAFKA_VERSION:-} ]]; then
        [[ $WEIR_KAFKA_VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
            die "WEIR_KAFKA_VERSION is \"$WEIR_KAFKA_VERSION\": expected a whole version, such as 3.9.1"
        # Kafka 3 brings a second logger, which would ignore dev/kafka/log4j2.properties.
        options=(-Dkafka.version="$WEIR_KAFKA_VERSION" -DexcludeArtifactIds=slf4j-reload4j)
    fi
    cached kafka dependency:copy-dependencies true "${options[@]}"
}

frameworks_home() { cached ../tests/frameworks dependency:copy-dependencies; }

connect_home() { cached ../tests/platforms/connect dependency:copy-dependencies; }

# kafka_tool CLASS ARGS...: a bare class name is looked up among Kafka's tools.
kafka_tool() {
    local class=$1 home
    shift
    home=$(kafka_home) || exit
    if [[ $class != *.* ]]; then
        # A jar's table of contents holds its class files' paths as plain text.
        class=$(LC_ALL=C grep -ahoE "(org/apache/)?kafka/tools/([a-z]+/)*$class\.class" \
            "$home"/kafka-tools-[0-9]*.jar "$home"/kafka_2*.jar | sed -n '1{s/\.class$//;s|/|.|g;p;}' | grep .) ||
            die "Kafka has no tool of that name: try TopicCommand, ConsumerGroupCommand or a full class name"
    fi
    exec java "${quick_jvm[@]}" -Xmx512m -Dlog4j2.configurationFile="$dev/kafka/log4j2.properties" \
        -cp "$home/*" "$class" "$@"
}

kafka_ports() {
    choose_port kafka WEIR_KAFKA_PORT 9092
    choose_port controller WEIR_CONTROLLER_PORT 0 kafka
}

kafka_start() {
    local dir=$state/kafka home broker controller
    home=$(kafka_home)
    broker=127.0.0.1:$(port_of kafka)
    controller=127.0.0.1:$(port_of controller)
    cat "$dev/kafka/server.properties" - >"$dir/server.properties" <<EOF

listeners=PLAINTEXT://$broker,CONTROLLER://$controller
advertised.listeners=PLAINTEXT://$broker
controller.quorum.voters=1@$controller
log.dirs=$dir/data
EOF
    if [[ ! -f $dir/data/meta.properties ]]; then
        # A cluster id is 16 bytes in URL-safe base64.
        (kafka_tool kafka.tools.StorageTool format --config "$dir/server.properties" \
            --cluster-id "$(printf 'weir%04x%04x%04x' "$RANDOM" "$RANDOM" "$RANDOM" | base64 | tr '+/' '-_' | tr -d =)") \
            >"$dir/log" 2>&1 || fail kafka "could not format its storage"
    fi
    [[ -z ${WEIR_STACK_QUICK:-} ]] || local jvm=("${quick_jvm[@]}")
    launch kafka java "${jvm[@]}" -Xms256m -Xmx"${WEIR_KAFKA_HEAP:-1g}" -XX:+ExitOnOutOfMemoryError \
        -Dweir.version.level=info \
        -Dlog4j2.configurationFile="$dev/kafka/log4j2.properties" -cp "$home/*" kafka.Kafka "$dir/server.properties"
}

kafka_answers() {
    grep -q 'Kafka Server started' "$state/kafka/log" &&
        [[ $(kcat -L -m 2 -b "127.0.0.1:$(port_of kafka)" -t weir-stack-probe) == *"broker 1 at"* ]]
}

kafka_version() { grep -o 'Kafka version: .*' "$state/kafka/log" | tail -n 1; }

redis_ports() { choose_port redis WEIR_REDIS_PORT 6379; }

redis_start() {
    local server
    server=$("$dev/setup" redis 9>&-) || exit
    # The distant save point makes Redis write its data when it is stopped, and hardly ever otherwise.
    launch redis "$server" --bind 127.0.0.1 --port "$(port_of redis)" --dir "$state/redis/" \
        --save 86400 1 --set-proc-title no
}

redis_answers() {
    local info
    info=$(redis-cli -h 127.0.0.1 -p "$(port_of redis)" info | tr -d '\r') &&
        grep -qx "process_id:$(pid_of redis)" <<<"$info" && grep -qx loading:0 <<<"$info"
}

# Valkey gives its own version after that of the Redis with which it is compatible.
redis_version() {
    redis-cli -h 127.0.0.1 -p "$(port_of redis)" info server | tr -d '\r' |
        sed -n 's/^redis_version:/Redis version: /p; s/^valkey_version:/Valkey version: /p' | tail -n 1 | grep .
}

registry_unpack() { tar -xzf "$1"/*.tar.gz -C "$1" --no-same-owner && rm "$1"/*.tar.gz; }

registry_home() { cached registry dependency:copy registry_unpack; }

registry_ports() { choose_port registry WEIR_REGISTRY_PORT 8085; }

registry_start() {
    local dir=$state/registry home
    home=$(registry_home)
    # Apicurio's embedded database is put in a file, so that schemas outlive `stop`. Its defaults come
    # from variables such as KAFKA_BOOTSTRAP_SERVERS and AUTH_ENABLED, hence the empty environment.
    # It deadlocks on schemas that are registered at once, hence the one thread.
    launch registry env -i PATH="$PATH" LANG=C.UTF-8 "$(command -v java)" "${quick_jvm[@]}" -Xmx384m \
        -Djava.io.tmpdir="$dir/" -Dquarkus.http.host=127.0.0.1 -Dquarkus.http.port="$(port_of registry)" \
        -Dquarkus.http.cors=false -Dquarkus.thread-pool.max-threads=1 \
        -Dquarkus.datasource.jdbc.url="jdbc:h2:file:$dir/data;FILE_LOCK=FS;WRITE_DELAY=0" \
        -jar "$home"/*-runner.jar
}

registry_answers() {
    grep -q 'Listening on' "$state/registry/log" && curl -q -fsS --noproxy '*' --max-time 5 "$(address registry)/subjects"
}
