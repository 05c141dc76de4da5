import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Three services that know nothing of Weir and fail on every record. Each reads the topic
 * PREFIX-NAME as the group of that name, and its framework dead-letters to PREFIX-NAME-dlt.
 *
 * <p>System properties: brokers, prefix.
 */
@EnableKafka
public class Services {
    static final Map<String, Object> CLUSTER = Map.of("bootstrap.servers", System.getProperty("brokers"));

    public static void main(String[] arguments) {
        streams(System.getProperty("prefix") + "-streams").start();
        new AnnotationConfigApplicationContext(Services.class);
    }

    static void fail() {
        throw new IllegalStateException("out of stock");
    }

    static KafkaStreams streams(String name) {
        var builder = new StreamsBuilder();
        builder.stream(name, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray())).foreach((key, value) -> fail());
        var config = new HashMap<>(CLUSTER);
        config.put("application.id", name);
        config.put("errors.dead.letter.queue.topic.name", name + "-dlt");
        config.put("processing.exception.handler", LogAndContinueProcessingExceptionHandler.class);
        return new KafkaStreams(builder.build(), new StreamsConfig(config));
    }

    @KafkaListener(topics = "${prefix}-recoverer", groupId = "${prefix}-recoverer")
    public void recoverer(ConsumerRecord<byte[], byte[]> record) {
        fail();
    }

    @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 10), numPartitions = "2", autoStartDltHandler = "false")
    @KafkaListener(topics = "${prefix}-retryable", groupId = "${prefix}-retryable")
    public void retryable(ConsumerRecord<byte[], byte[]> record) {
        fail();
    }

    @Bean
    static ConcurrentKafkaListenerContainerFactory<byte[], byte[]> kafkaListenerContainerFactory(
            KafkaTemplate<byte[], byte[]> template) {
        var config = new HashMap<>(CLUSTER);
        config.put("auto.offset.reset", "earliest");
        var factory = new ConcurrentKafkaListenerContainerFactory<byte[], byte[]>();
        factory.setConsumerFactory(
                new DefaultKafkaConsumerFactory<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer()));
        factory.setCommonErrorHandler(
                new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
        factory.getContainerProperties().setPollTimeout(100);
        return factory;
    }

    @Bean
    static KafkaTemplate<byte[], byte[]> kafkaTemplate() {
        return new KafkaTemplate<>(
                new DefaultKafkaProducerFactory<>(CLUSTER, new ByteArraySerializer(), new ByteArraySerializer()));
    }

    @Bean
    static KafkaAdmin admin() {
        return new KafkaAdmin(CLUSTER);
    }

    @Bean
    static ThreadPoolTaskScheduler scheduler() {
        return new ThreadPoolTaskScheduler();
    }
}
