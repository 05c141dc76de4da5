/**
 * Joins a Spring Boot application to Weir. {@instanceContext weir.spring.Weir} is where its API
 * begins.
 */
package weir.spring;
