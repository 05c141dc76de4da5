package weir.spring.listeners;

import java.util.concurrent.CompletableFuture;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.listener.adapter.DelegatingInvocableHandler;
import org.springframework.kafka.listener.adapter.HandlerAdapter;
import org.springframework.kafka.listener.adapter.InvocationResult;
import org.springframework.kafka.listener.adapter.MessagingMessageListenerAdapter;
import org.springframework.messaging.Message;
import org.springframework.messaging.handler.invocation.InvocableHandlerMethod;
import org.springframework.util.ClassUtils;
import reactor.core.publisher.Mono;

/**
 * Calls a listener method that returns a future or a {@code Mono}, and follows that to its end.
 * Spring's interceptors hear of a success as soon as the method returns. Spring Kafka 3 also loses
 * track of the futures of a listener that has retry topics or a filter.
 */
final class FutureWatcher extends HandlerAdapter {
  private static final boolean HAS_REACTOR =
      ClassUtils.isPresent("reactor.core.publisher.Mono", FutureWatcher.class.getClassLoader());

  private final ConsumerHandles handles;

  private FutureWatcher(InvocableHandlerMethod method, ConsumerHandles handles) {
    super(method);
    this.handles = handles;
  }

  private FutureWatcher(DelegatingInvocableHandler methods, ConsumerHandles handles) {
    super(methods);
    this.handles = handles;
  }

  /** Watches the container's listener if it returns futures, and returns whether it does. */
  static boolean install(MessageListenerContainer container, ConsumerHandles handles) {
    if (!(ContainerInternals.listener(container)
            instanceof MessagingMessageListenerAdapter<?, ?> listener)
        || !listener.isAsyncReplies()) {
      return false;
    }
    InvocableHandlerMethod method = ContainerInternals.method(listener);
    listener.setHandlerMethod(
        method == null
            ? new FutureWatcher(ContainerInternals.methods(listener), handles)
            : new FutureWatcher(method, handles));
    return true;
  }

  @Override
  public Object invoke(Message<?> message, Object... arguments) throws Exception {
    Object result = super.invoke(message, arguments);
    return result instanceof InvocationResult of
        ? new InvocationResult(watch(of.result()), of.sendTo(), of.messageReturnType())
        : watch(result);
  }

  private Object watch(Object result) {
    // Spring's next step would be to turn a Mono into a future in the same way.
    Object value = HAS_REACTOR && result instanceof Mono<?> mono ? mono.toFuture() : result;
    if (value instanceof CompletableFuture<?> future) {
      handles.watch(future);
    }
    return value;
  }
}
