/** Weir's protocol on plain Kafka clients. Nothing here is meant for applications. */
package weir.spring.wire;
