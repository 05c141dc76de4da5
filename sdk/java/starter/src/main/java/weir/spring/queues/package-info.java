/**
 * Decides what each queue, a pool of consumers that Weir pauses and scales as one, is to do.
 * Nothing here uses Spring, so that applications without it can load these classes.
 */
package weir.spring.queues;
