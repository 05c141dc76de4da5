/** What Boot's actuator says of the application. Nothing here is meant for applications. */
package weir.spring.actuator;
