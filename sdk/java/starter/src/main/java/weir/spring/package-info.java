/** Joins a Spring Boot application to Weir. {@link weir.spring.Weir} is where its API begins. */
package weir.spring;
