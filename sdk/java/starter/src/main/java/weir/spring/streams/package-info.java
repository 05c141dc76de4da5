/**
 * Pauses and scales Kafka Streams instances for Weir. Only {@link weir.spring.streams.FactoryBeans}
 * uses Spring, and nothing here is loaded unless the application has Kafka Streams.
 */
package weir.spring.streams;
