/** Makes Spring Kafka's listener containers obey. Nothing here is meant for applications. */
package weir.spring.listeners;
