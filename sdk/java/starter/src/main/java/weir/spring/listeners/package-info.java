/** Pauses and scales Spring Kafka's listener containers. Nothing here is meant for applications. */
package weir.spring.listeners;
